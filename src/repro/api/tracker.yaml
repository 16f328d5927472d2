# The default tracker: BoT-SORT (https://arxiv.org/abs/2206.14651), whose global motion compensation suits a moving
# camera. Ultralytics' default starts a track only at a score of 0.7, which few small objects reach.
tracker_type: botsort
track_high_thresh: 0.25 # the default conf of predict; a lower conf lowers this and new_track_thresh
new_track_thresh: 0.25
track_low_thresh: 0.1 # detections between this and track_high_thresh only continue tracks
track_buffer: 30
match_thresh: 0.8
fuse_score: false # IoU times a score near 0.25 would never reach the 0.3 that confirms a new track
gmc_method: sparseOptFlow
with_reid: false
proximity_thresh: 0.5
appearance_thresh: 0.8
model: auto
