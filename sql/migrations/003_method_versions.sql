-- Format 2 knew no method versions. Those of release 0.2.0 count as 1, and it corrected the link of 0.1.0.
UPDATE stored.lineage
SET method_version = CASE WHEN step = 'link' AND trendlink_version = '0.1.0' THEN 0 ELSE 1 END;
