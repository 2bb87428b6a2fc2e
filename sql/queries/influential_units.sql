-- Which testlet or item moves each cycle's mean most when it leaves the link?
SELECT
    domain, jurisdiction, cycle, unit, mean_shift
FROM unit_influence
WHERE is_headline AND abs(mean_shift) > 1e-9
QUALIFY row_number() OVER (PARTITION BY domain, jurisdiction, cycle ORDER BY abs(mean_shift) DESC) = 1
ORDER BY domain, jurisdiction, cycle_order;
