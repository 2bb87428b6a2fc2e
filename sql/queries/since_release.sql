-- How do the current means differ from those of each release?
SELECT
    releases.name AS release_name, released.domain, released.jurisdiction, released.cycle,
    released.mean AS released_mean, trend.mean AS current_mean, trend.mean - released.mean AS difference
FROM releases
JOIN history.trend AS released ON released.version = releases.version AND released.is_headline
LEFT JOIN trend
    ON trend.analysis = released.analysis AND trend.domain = released.domain AND trend.cycle = released.cycle
    AND trend.jurisdiction = released.jurisdiction
ORDER BY releases.released_at, released.domain, released.jurisdiction, released.cycle_order;
