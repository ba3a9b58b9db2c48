"""How often the diagnosis names the right rank and cause, and how often it blames a healthy job.

`collect` stores each case's traces, probe.json and truth.json, skips those that it has, and takes about 10 s for a CPU
case. Keep the machine idle, since a rank that loses its core is a true straggler. `blind` was written after the rules,
and only its first score says what to expect of a new job. A new figure of that kind needs a new set.

The targets are 95% right from 10% of a step up, 1 false alarm in 100, and a median cost error of 3 points. A fault's
size is what it adds to the healthy step, and its gain is 1 - step without it / step with it. A reason that the fault
does not have counts as wrong.

CPU jobs (jobs/, plan.py) run over gloo with the probe, with steps of 45 to 110 ms, and the sidecar's code captures each
case for 3 s. Each set has DDP, FSDP2, a pipeline, Lightning, Hugging Face's Trainer, and a job that sleeps in place of
device time. The sets share their kinds of fault, and differ in models and code. Before the capture, the job switches
its fault off and on in blocks, for 16 steps each way, and logs their times with no profiler. That gain is itself off
by about 1.9 points. A fault in a loader's worker is timed after the capture, and its size is the time that a batch
takes beyond a step. The healthy jobs are well tuned, and cores.py keeps their ranks equally fast.

With --pretend (pretend.py), the same jobs run on the pretend GPU of tests/fakes/gpu, with steps of about 200 ms and
captures of 5 s. Heavy operators and the optimizer become about 100 kernels, and so do the faults that work on tensors.
Each case has a queue of 8, 64 or 1,024 launches, and half of them read the loss in each step. Steps are timed on the
device, 6 or more without the fault and as many with it. A fault's size is what it then really adds. Under 2% the queue
hides it, and the case counts as healthy. A finding may leave out the function of a fault on the device, but may not
name another. A case is taken once more if the captured steps differ from the timed ones, as on a busy machine.

GPU jobs (gpu.py, simulation.py) have 32 ranks on 4 nodes and 8 steps, in four layouts with 25 healthy jobs each. The
noise has heavy tails that are not cut off, so a healthy job can cross any threshold. The true gain comes from the same
noise with no fault. A finding that a job gets even without noise is no false alarm, unless it blames a rank, a stage
or a link. The host is always ahead, and no Inefficiency is planted. Which group a SlowLink names is not judged.
"""
