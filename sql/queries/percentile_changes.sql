-- Did the weakest and the strongest persons move alike since the reference cycle?
SELECT changes.domain, jurisdiction, to_cycle, statistic, estimate AS change, lower, upper
FROM changes
JOIN scales ON scales.domain = changes.domain AND scales.reference = changes.from_cycle
WHERE is_headline AND "grouping" = 'all' AND regexp_full_match(statistic, 'p[0-9.]+')
ORDER BY changes.domain, jurisdiction, to_cycle_order, try_cast(substr(statistic, 2) AS DOUBLE);
