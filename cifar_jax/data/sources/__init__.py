"""Where pictures, labels and ready-made splits come from: folders, tables, arrays, named sets."""
