-- Which groups have gained or lost most since the reference cycle?
SELECT
    changes.domain, jurisdiction, to_cycle, "grouping", group_value, group_label, estimate AS change, total_error, p_value
FROM changes
JOIN scales ON scales.domain = changes.domain AND scales.reference = changes.from_cycle
WHERE is_headline AND "grouping" <> 'all' AND versus IS NULL AND statistic = 'mean'
QUALIFY to_cycle_order = max(to_cycle_order) OVER (PARTITION BY changes.domain)
ORDER BY changes.domain, jurisdiction, estimate DESC NULLS LAST;
