# DGF-YOLO: YOLOv12 with a stride-4 level, and DSA, DGA and FSP on that level.
# Scale n is the paper's network, and equals repro.build("dgf-yolo"). The other scales are YOLOv12's.

nc: 1
scales: # [depth, width, max_channels]
  n: [0.50, 0.25, 1024]
  s: [0.50, 0.50, 1024]
  m: [0.50, 1.00, 512]
  l: [1.00, 1.00, 512]
  x: [1.00, 1.50, 512]

backbone: # [from, repeats, module, arguments]
  - [-1, 1, Conv, [64, 3, 2]] # 0
  - [-1, 1, Conv, [128, 3, 2]] # 1
  - [-1, 2, C3k2, [256, False, 0.25]] # 2, stride 4
  - [-1, 1, Conv, [256, 3, 2]] # 3
  - [-1, 2, C3k2, [512, False, 0.25]] # 4, stride 8
  - [-1, 1, Conv, [512, 3, 2]] # 5
  - [-1, 4, A2C2f, [512, True, 4]] # 6, stride 16
  - [-1, 1, Conv, [1024, 3, 2]] # 7
  - [-1, 4, A2C2f, [1024, True, 1]] # 8, stride 32

head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 9
  - [[-1, 6], 1, Concat, [1]] # 10
  - [-1, 2, A2C2f, [512, False, -1]] # 11

  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 12
  - [[-1, 4], 1, Concat, [1]] # 13
  - [-1, 2, A2C2f, [256, False, -1]] # 14

  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 15
  - [[-1, 2], 1, Concat, [1]] # 16
  - [-1, 2, A2C2f, [256, False, -1]] # 17
  - [-1, 1, DSA, [256, 32]] # 18
  - [-1, 1, DGA, [256]] # 19
  - [-1, 1, FSP, [256, 32]] # 20, P2

  - [-1, 1, Conv, [128, 3, 2]] # 21
  - [[-1, 14], 1, Concat, [1]] # 22
  - [-1, 2, A2C2f, [256, False, -1]] # 23, P3

  - [-1, 1, Conv, [256, 3, 2]] # 24
  - [[-1, 11], 1, Concat, [1]] # 25
  - [-1, 2, A2C2f, [512, False, -1]] # 26, P4

  - [-1, 1, Conv, [512, 3, 2]] # 27
  - [[-1, 8], 1, Concat, [1]] # 28
  - [-1, 2, C3k2, [1024, True]] # 29, P5

  - [[20, 23, 26, 29], 1, Detect, [nc]] # 30
