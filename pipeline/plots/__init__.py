"""Records to Plotly figures and tables, for the report and the dashboard alike."""
