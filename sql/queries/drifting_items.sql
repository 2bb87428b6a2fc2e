-- Which ten link items have changed their difficulty most?
SELECT domain, cycle, item, unit, dif_effect, dif_effect_se
FROM item_parameters
WHERE is_headline AND in_link AND dif_effect IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY domain ORDER BY abs(dif_effect) DESC) <= 10
ORDER BY domain, abs(dif_effect) DESC;
