id: classic/tictactoe-v3
