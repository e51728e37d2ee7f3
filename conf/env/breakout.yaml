defaults: [atari, _self_]
id: ALE/Breakout-v5
