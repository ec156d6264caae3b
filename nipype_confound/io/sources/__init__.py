"""Sources of features: tables, FreeSurfer, CAT12, connectivity matrices and images.

A new format of named measures is an entry in `tables.TABLE_FORMATS`. Any other is a subclass of
`base.FeatureSource`, with an entry in `registry.SOURCES`.
"""
