-- Format 2 knew no method versions. Those of release 0.2.0 count as 1, and it corrected the link of 0.1.0.
UPDATE stored.lineage
SET method_version = CASE WHEN step = 'link' AND trendlink_version = '0.1.0' THEN 0 ELSE 1 END;

-- It stored reasons only as sentences. These are the codes that programs tell them by.
CREATE TEMP MACRO code_of(reason) AS CASE
    WHEN reason LIKE 'suppressed: % persons' THEN 'too_few_persons'
    WHEN reason LIKE 'suppressed: % schools' THEN 'too_few_schools'
    WHEN reason LIKE 'suppressed, %' THEN 'complementary'
    WHEN reason LIKE 'group "%" is absent in cycle %' THEN 'absent_group'
    WHEN reason LIKE 'cycle % has too many groups %' THEN 'too_many_groups'
    WHEN reason LIKE 'no test: %' THEN 'no_variation'
END;
UPDATE stored.trend SET reason_code = code_of(reason);
UPDATE stored.estimates SET reason_code = code_of(reason);
UPDATE stored.changes SET reason_code = code_of(reason);
UPDATE stored.sensitivity SET reason_code = code_of(reason);

UPDATE stored.item_parameters
SET exclusion = CASE
    WHEN excluded_because LIKE 'constant%' THEN 'constant'
    WHEN excluded_because LIKE 'empty category%' THEN 'empty_category'
    WHEN excluded_because LIKE 'the data do not determine%' THEN 'undetermined'
    WHEN excluded_because = 'listed in exclude' THEN 'listed'
    WHEN excluded_because LIKE 'slope % is below min_slope%' THEN 'low_slope'
    WHEN excluded_because LIKE 'slope has no finite estimate%' THEN 'infinite_slope'
    WHEN excluded_because LIKE 'in the bank, %' THEN 'unusable_in_bank'
    WHEN excluded_because = 'in no other cycle' THEN 'no_other_cycle'
    WHEN excluded_because = 'in no neighbouring cycle' THEN 'no_neighbour'
    WHEN excluded_because = 'flagged for drift' THEN 'drift'
    WHEN excluded_because = 'an outlier by the MAD rule' THEN 'outlier'
    WHEN excluded_because = 'not in anchor' THEN 'not_in_anchor'
    WHEN excluded_because = 'listed in free_items' THEN 'free_item'
    WHEN excluded_because = 'left out in the cycles that it would link to' THEN 'excluded_elsewhere'
    WHEN excluded_because LIKE 'freed by the regularisation%' THEN 'regularized'
END;
