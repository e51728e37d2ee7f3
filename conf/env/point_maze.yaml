id: gymnasium_robotics:PointMaze_UMaze-v3
