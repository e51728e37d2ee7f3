name: droq
