"""`netrt.torch.compile`: record an eager call, roll its loops, and replay it as native code.

recording, memory   a real call's ATen operations become a `Block`, without views or writes
watch, states       what else the call read, which guards the replay
snapshot, outcome   what it changed and returned
periods, rolling    runs of operations that repeat become loops
stages              each part goes to netrt or stays with PyTorch
expansion, lowering a part becomes a Program, for all the sizes that `sizes` finds to vary
segments            that Program as a function that autograd can differentiate
dispatch            which replay fits a call, and when to record again
"""
