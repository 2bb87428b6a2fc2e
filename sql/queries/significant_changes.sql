-- Which changes of the mean between successive cycles differ from zero?
SELECT
    domain, jurisdiction, from_cycle, to_cycle, estimate AS change, lower, upper, p_value, p_value < 0.05 AS is_significant
FROM (
    SELECT *
    FROM changes
    WHERE is_headline AND "grouping" = 'all' AND statistic = 'mean'
    QUALIFY from_cycle_order = max(from_cycle_order) OVER (PARTITION BY domain, jurisdiction, to_cycle)
)
ORDER BY domain, jurisdiction, to_cycle_order;
