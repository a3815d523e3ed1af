name: funnel
path: pipeline.models.funnel:funnel
scale: 1.35
