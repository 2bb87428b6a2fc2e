"""The item review and the checks of a delivery: statistics in this folder, and their findings in checks/."""
