"""Where ArcFace's alignment puts the eyes, the nose and the mouth's corners in a 112×112 face."""

TEMPLATE = (
    (38.2946, 51.6963),
    (73.5318, 51.5014),
    (56.0252, 71.7366),
    (41.5493, 92.3655),
    (70.7299, 92.2041),
)
