"""Frame interpolation for `linear` and `live`: optical flow, cut detection and warping, on any back end."""
