-- What analysts query: each table for all versions in the schema history, and for the newest in main.
CREATE SCHEMA history;

CREATE VIEW history.trend AS SELECT * FROM stored.trend;
CREATE VIEW main.trend AS SELECT * FROM stored.trend
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.estimates AS SELECT * FROM stored.estimates;
CREATE VIEW main.estimates AS SELECT * FROM stored.estimates
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.changes AS SELECT * FROM stored.changes;
CREATE VIEW main.changes AS SELECT * FROM stored.changes
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.linking_errors AS SELECT * FROM stored.linking_errors;
CREATE VIEW main.linking_errors AS SELECT * FROM stored.linking_errors
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.item_parameters AS SELECT * FROM stored.item_parameters;
CREATE VIEW main.item_parameters AS SELECT * FROM stored.item_parameters
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.item_drift AS SELECT * FROM stored.item_drift;
CREATE VIEW main.item_drift AS SELECT * FROM stored.item_drift
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.item_statistics AS SELECT * FROM stored.item_statistics;
CREATE VIEW main.item_statistics AS SELECT * FROM stored.item_statistics
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.unit_influence AS SELECT * FROM stored.unit_influence;
CREATE VIEW main.unit_influence AS SELECT * FROM stored.unit_influence
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.sensitivity AS SELECT * FROM stored.sensitivity;
CREATE VIEW main.sensitivity AS SELECT * FROM stored.sensitivity
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.calibrations AS SELECT * FROM stored.calibrations;
CREATE VIEW main.calibrations AS SELECT * FROM stored.calibrations
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.scales AS SELECT * FROM stored.scales;
CREATE VIEW main.scales AS SELECT * FROM stored.scales
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.analyses AS SELECT * FROM stored.analyses;
CREATE VIEW main.analyses AS SELECT * FROM stored.analyses
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.settings AS SELECT * FROM stored.settings;
CREATE VIEW main.settings AS SELECT * FROM stored.settings
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.inputs AS SELECT * FROM stored.inputs;
CREATE VIEW main.inputs AS SELECT * FROM stored.inputs
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.lineage AS SELECT * FROM stored.lineage;
CREATE VIEW main.lineage AS SELECT * FROM stored.lineage
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

CREATE VIEW history.versions AS SELECT * FROM stored.versions;
CREATE VIEW main.versions AS SELECT * FROM stored.versions
WHERE version = (SELECT max(version) AS newest FROM stored.versions);

-- A release stays in force when later versions follow it.
CREATE VIEW history.releases AS SELECT * FROM stored.releases;
CREATE VIEW main.releases AS SELECT * FROM stored.releases;
