-- What percentage of persons is below the lowest proficiency level?
SELECT
    domain, jurisdiction, cycle, statistic, 100 * estimate AS percent, 100 * standard_error AS standard_error
FROM estimates
WHERE is_headline AND "grouping" = 'all' AND starts_with(statistic, 'share_below_')
ORDER BY domain, jurisdiction, cycle_order;
