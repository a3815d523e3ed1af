"""Each workload once per library, under the same name, with the same arguments and site names."""
