-- What are the coefficients of the declared regressions, and how have they changed since the cycle before?
SELECT
    answer.name,
    answer.question,
    answer.jurisdiction,
    answer.group_value,
    answer.term,
    answer.cycle,
    answer.estimate,
    answer.standard_error,
    change.estimate AS change,
    change.total_error,
    answer.reason
FROM answers AS answer
LEFT JOIN answer_changes AS change
    ON (change.analysis, change.name, change.jurisdiction, change.group_value, change.term, change.to_cycle)
    = (answer.analysis, answer.name, answer.jurisdiction, answer.group_value, answer.term, answer.cycle)
    AND change.from_cycle_order = answer.cycle_order - 1
    AND change.versus IS NULL
WHERE contains(answer.question, '~') AND answer.versus IS NULL
ORDER BY answer.name, answer.jurisdiction, answer.group_value, answer.term, answer.cycle_order;
