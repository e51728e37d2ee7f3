id: classic/connect_four-v3
