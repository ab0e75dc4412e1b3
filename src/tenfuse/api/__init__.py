"""The functions that `tenfuse` exports, for whole programs of any front end."""
