"""The public JSON and the stored records. Add fields; never rename or remove one."""
