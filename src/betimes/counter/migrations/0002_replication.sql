-- PostgreSQL refuses deletes from a published table that has no primary key, unless it says this.
{replicate_imports};
