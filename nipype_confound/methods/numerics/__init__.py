"""Small numerical tools that know nothing about subjects or confounds."""
