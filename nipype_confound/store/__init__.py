"""Our own netCDF formats: one module for each kind of file, all written and read through `netcdf`."""
