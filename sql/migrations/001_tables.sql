-- Every version's rows, which are only ever added. schemas/results.py describes each table and column,
-- and its descriptions become their comments. Keys are checked there too: an index would multiply the size.
CREATE SCHEMA stored;

CREATE TABLE stored.migrations (format BIGINT NOT NULL);
COMMENT ON TABLE stored.migrations IS 'One row for each migration that this file has had.';
COMMENT ON COLUMN stored.migrations.format IS 'Its number. The highest is the format of the file.';

CREATE TABLE stored.trend (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    cycle VARCHAR NOT NULL,
    cycle_order BIGINT NOT NULL,
    is_reference BOOLEAN NOT NULL,
    n_persons BIGINT,
    mean DOUBLE,
    sd DOUBLE,
    change DOUBLE,
    standard_error DOUBLE,
    linking_error DOUBLE,
    total_error DOUBLE,
    degrees_of_freedom DOUBLE,
    lower DOUBLE,
    upper DOUBLE,
    p_value DOUBLE,
    sampling_method VARCHAR NOT NULL,
    reason VARCHAR
);

CREATE TABLE stored.estimates (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    cycle VARCHAR NOT NULL,
    cycle_order BIGINT NOT NULL,
    "grouping" VARCHAR NOT NULL,
    group_value VARCHAR NOT NULL,
    versus VARCHAR,
    statistic VARCHAR NOT NULL,
    n_persons BIGINT,
    estimate DOUBLE,
    standard_error DOUBLE,
    degrees_of_freedom DOUBLE,
    lower DOUBLE,
    upper DOUBLE,
    p_value DOUBLE,
    reason VARCHAR
);

CREATE TABLE stored.changes (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    from_cycle VARCHAR NOT NULL,
    from_cycle_order BIGINT NOT NULL,
    to_cycle VARCHAR NOT NULL,
    to_cycle_order BIGINT NOT NULL,
    "grouping" VARCHAR NOT NULL,
    group_value VARCHAR NOT NULL,
    versus VARCHAR,
    statistic VARCHAR NOT NULL,
    n_persons BIGINT,
    from_n_persons BIGINT,
    estimate DOUBLE,
    standard_error DOUBLE,
    linking_error DOUBLE,
    total_error DOUBLE,
    truncated BOOLEAN,
    degrees_of_freedom DOUBLE,
    lower DOUBLE,
    upper DOUBLE,
    p_value DOUBLE,
    reason VARCHAR
);

CREATE TABLE stored.linking_errors (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    from_cycle VARCHAR NOT NULL,
    from_cycle_order BIGINT NOT NULL,
    to_cycle VARCHAR NOT NULL,
    to_cycle_order BIGINT NOT NULL,
    statistic VARCHAR NOT NULL,
    raw DOUBLE,
    corrected DOUBLE,
    truncated BOOLEAN,
    n_units BIGINT NOT NULL,
    standard_error DOUBLE,
    reason VARCHAR
);

CREATE TABLE stored.item_parameters (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    cycle VARCHAR NOT NULL,
    cycle_order BIGINT NOT NULL,
    item VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    unit VARCHAR NOT NULL,
    n_persons BIGINT NOT NULL,
    a DOUBLE,
    b DOUBLE,
    c DOUBLE,
    thresholds DOUBLE[],
    a_se DOUBLE,
    b_se DOUBLE,
    c_se DOUBLE,
    thresholds_se DOUBLE[],
    linked_a DOUBLE,
    linked_b DOUBLE,
    dif_effect DOUBLE,
    dif_effect_se DOUBLE,
    in_link BOOLEAN NOT NULL,
    links_back BOOLEAN NOT NULL,
    excluded_because VARCHAR
);

CREATE TABLE stored.item_drift (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    cycle VARCHAR NOT NULL,
    cycle_order BIGINT NOT NULL,
    item VARCHAR NOT NULL,
    round BIGINT NOT NULL,
    statistic VARCHAR NOT NULL,
    value DOUBLE,
    cutoff DOUBLE,
    p_value DOUBLE,
    flagged BOOLEAN NOT NULL
);

CREATE TABLE stored.item_statistics (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    cycle VARCHAR NOT NULL,
    cycle_order BIGINT NOT NULL,
    item VARCHAR NOT NULL,
    max_score BIGINT NOT NULL,
    n_presented BIGINT NOT NULL,
    n_persons BIGINT NOT NULL,
    n_omitted BIGINT NOT NULL,
    n_not_reached BIGINT NOT NULL,
    omitted_rate DOUBLE,
    not_reached_rate DOUBLE,
    mean_score DOUBLE,
    facility DOUBLE,
    item_rest_correlation DOUBLE
);

CREATE TABLE stored.unit_influence (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    cycle VARCHAR NOT NULL,
    cycle_order BIGINT NOT NULL,
    unit VARCHAR NOT NULL,
    mean_shift DOUBLE,
    sd_shift DOUBLE
);

CREATE TABLE stored.sensitivity (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    cycle VARCHAR NOT NULL,
    cycle_order BIGINT NOT NULL,
    method VARCHAR NOT NULL,
    mean DOUBLE,
    sd DOUBLE,
    change DOUBLE,
    linking_error DOUBLE,
    reason VARCHAR
);

CREATE TABLE stored.calibrations (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    cycle VARCHAR NOT NULL,
    cycle_order BIGINT NOT NULL,
    n_persons BIGINT NOT NULL,
    n_without_response BIGINT NOT NULL,
    n_items BIGINT NOT NULL,
    log_likelihood DOUBLE,
    latent_mean DOUBLE,
    latent_sd DOUBLE,
    shift DOUBLE,
    stretch DOUBLE,
    n_nodes BIGINT NOT NULL,
    iterations BIGINT NOT NULL,
    max_gradient DOUBLE,
    sampling_method VARCHAR NOT NULL,
    n_replicates BIGINT NOT NULL,
    note VARCHAR
);

CREATE TABLE stored.scales (
    version BIGINT NOT NULL,
    domain VARCHAR NOT NULL,
    reference VARCHAR NOT NULL,
    mean DOUBLE,
    sd DOUBLE,
    levels DOUBLE[]
);

CREATE TABLE stored.analyses (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    analysis_order BIGINT NOT NULL,
    summary VARCHAR NOT NULL,
    settings VARCHAR NOT NULL
);

CREATE TABLE stored.settings (
    version BIGINT NOT NULL,
    subject VARCHAR NOT NULL,
    setting VARCHAR NOT NULL,
    value VARCHAR NOT NULL
);

CREATE TABLE stored.inputs (
    version BIGINT NOT NULL,
    role VARCHAR NOT NULL,
    cycle VARCHAR,
    cycle_order BIGINT,
    file VARCHAR NOT NULL,
    hash VARCHAR NOT NULL,
    n_bytes BIGINT NOT NULL
);

CREATE TABLE stored.lineage (
    version BIGINT NOT NULL,
    analysis VARCHAR NOT NULL,
    is_headline BOOLEAN NOT NULL,
    domain VARCHAR NOT NULL,
    step VARCHAR NOT NULL,
    cycle VARCHAR,
    cycle_order BIGINT,
    step_id VARCHAR NOT NULL,
    input_ids VARCHAR[],
    files VARCHAR[],
    file_hashes VARCHAR[],
    settings VARCHAR NOT NULL,
    computed_at TIMESTAMP,
    trendlink_version VARCHAR NOT NULL,
    code_version VARCHAR NOT NULL,
    libraries VARCHAR NOT NULL,
    prefect_run VARCHAR
);

CREATE TABLE stored.versions (
    version BIGINT NOT NULL,
    created_at TIMESTAMP,
    study VARCHAR NOT NULL,
    summary VARCHAR NOT NULL,
    revision_reason VARCHAR,
    n_steps BIGINT NOT NULL,
    n_computed BIGINT NOT NULL,
    trendlink_version VARCHAR NOT NULL,
    code_version VARCHAR NOT NULL,
    libraries VARCHAR NOT NULL,
    prefect_run VARCHAR,
    fingerprint VARCHAR NOT NULL,
    study_id VARCHAR NOT NULL
);

CREATE TABLE stored.releases (
    version BIGINT NOT NULL,
    name VARCHAR NOT NULL,
    released_at TIMESTAMP
);
