-- How has each subscale changed, beside its domain?
SELECT
    scales.parent,
    subscale.domain AS subscale,
    subscale.jurisdiction,
    subscale.from_cycle,
    subscale.to_cycle,
    subscale.estimate AS change,
    subscale.total_error,
    whole.estimate AS change_of_domain,
    subscale.reason
FROM changes AS subscale
JOIN scales USING (domain)
JOIN changes AS whole
    ON whole.domain = scales.parent
    AND whole.jurisdiction = subscale.jurisdiction
    AND (whole.analysis, whole.from_cycle, whole.to_cycle, whole."grouping", whole.statistic)
    = (subscale.analysis, subscale.from_cycle, subscale.to_cycle, subscale."grouping", subscale.statistic)
WHERE subscale.is_headline AND subscale."grouping" = 'all' AND subscale.statistic = 'mean'
ORDER BY scales.parent, subscale.domain, subscale.jurisdiction, subscale.from_cycle_order, subscale.to_cycle_order;
