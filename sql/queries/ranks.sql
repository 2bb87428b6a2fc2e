-- How do the jurisdictions rank in each cycle, and from which ranks can each not be told?
SELECT DISTINCT domain, cycle, jurisdiction, mean, rank, best_rank, worst_rank
FROM trend
JOIN comparisons USING (analysis, domain, jurisdiction, cycle)
WHERE trend.is_headline AND from_cycle IS NULL
ORDER BY domain, trend.cycle_order, rank;
