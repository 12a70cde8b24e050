import numpy as np

from netrt import Workspace, core


def test_a_regression_in_the_style_of_the_tutorials_learns():
    init, net, workspace = core.Net("init"), core.Net("train"), Workspace()
    truth = init.GivenTensorFill([], "truth", shape=[1, 2], values=[2.0, 1.5])
    w, b = init.ConstantFill([], "w", shape=[1, 2]), init.ConstantFill([], "b", shape=[1])
    one, rate = init.Const([1.0], "one"), init.Const([-0.3], "rate")
    x = net.GaussianFill([], "x", shape=[64, 2], run_once=0)  # which Caffe2 never read
    wanted = x.FC([truth, b], "wanted").StopGradient([], "wanted")
    loss = net.SquaredL2Distance([wanted, x.FC([w, b], "y")], "distance").AveragedLoss([], "loss")
    net.WeightedSum([w, one, net.AddGradientOperators([loss])[w], rate], w)
    workspace.run(init)
    step = workspace.create_net(net)
    for _ in range(50):
        step.run()
    np.testing.assert_allclose(workspace.fetch(w), [[2.0, 1.5]], atol=1e-3)
