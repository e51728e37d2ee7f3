name: tqc
