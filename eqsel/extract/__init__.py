"""The cheapest DAG from a snapshot and a cost model."""
