"""Sources of features: tables, FreeSurfer, CAT12, connectivity matrices and images."""
