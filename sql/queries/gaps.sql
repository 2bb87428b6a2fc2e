-- How large is each gap between groups in each cycle?
SELECT
    domain, jurisdiction, "grouping", group_value, versus, cycle, estimate AS gap, standard_error, p_value, reason
FROM estimates
WHERE is_headline AND versus IS NOT NULL AND statistic = 'mean'
ORDER BY domain, jurisdiction, "grouping", group_value, versus, cycle_order;
