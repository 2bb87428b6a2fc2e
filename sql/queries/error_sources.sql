-- How much of each change's error variance comes from linking, and not from sampling?
SELECT
    domain, jurisdiction, from_cycle, to_cycle, standard_error, linking_error,
    linking_error ** 2 / nullif(total_error ** 2, 0) AS linking_share
FROM changes
WHERE is_headline AND "grouping" = 'all' AND statistic = 'mean'
ORDER BY domain, jurisdiction, from_cycle_order, to_cycle_order;
