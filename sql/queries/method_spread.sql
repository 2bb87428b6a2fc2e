-- Do the linking methods disagree by more than the linking error?
SELECT
    domain, cycle, trend.change, trend.linking_error,
    min(sensitivity.change) AS lowest, max(sensitivity.change) AS highest
FROM trend
JOIN sensitivity USING (analysis, domain, jurisdiction, cycle)
WHERE trend.is_headline AND NOT is_reference
GROUP BY domain, cycle, trend.cycle_order, trend.change, trend.linking_error
ORDER BY domain, trend.cycle_order;
