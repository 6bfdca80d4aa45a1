#!/bin/bash
# What a user might type in an afternoon. On Slurm and on Accelbus, it prints session.txt.
# It needs one host, gpu-1, with at least 4 cores and 2 A100s. Job ids are printed as letters.
exec 2>/dev/null
until_state() { until [ "$(squeue -h -t all -j "$1" -o %T | sort -u)" = "$2" ]; do sleep 0.1; done; }
show() { scontrol -o show job "$1" | tr ' ' '\n' | grep -E "^($2)=" | sort | xargs; }

echo '# sbatch'
a=$(sbatch --wrap 'echo wrapped; echo warned >&2' | sed 's/^Submitted batch job //')
until_state "$a" COMPLETED
sort "slurm-$a.out"
show "$a" 'JobName|JobState|ExitCode'
printf '#!/bin/sh\n#SBATCH -J written -c 2\necho $SLURM_JOB_NAME $SLURM_CPUS_PER_TASK $1; exit 3\n' >job.sh
SBATCH_JOB_NAME=variable sbatch -Q -W -o out job.sh first
echo "status $? $(cat out)"
SBATCH_JOB_NAME=variable sbatch -Q --wait --job typed --out out <job.sh
echo "status $? $(cat out)"
sbatch --no-such-option job.sh >/dev/null || echo refused
sbatch no-such-file || echo "status $?"

echo '# a held array'
a=$(sbatch --parsable -H -a 1-4,7%2 -J sweep -t 1:30:00 --mem=100M --wrap 'echo index $SLURM_ARRAY_TASK_ID')
squeue -h --me -o '%i|%.8j|%5t|%T|%M|%l|%D|%C|%m|%R' | sed "s/^$a/A/"
squeue -o '%.6K %j' -r -n sweep | sort
scancel "${a}_[2-3]"
squeue -h -r -j "$a" -t PD -o %i | sed "s/^$a/A/" | sort | xargs
scontrol release "$a"
until [ -z "$(squeue -h --me)" ]; do sleep 0.1; done
cat "slurm-${a}"_*.out
squeue -j 99999 || echo "status $?"

echo '# dependencies'
a=$(sbatch --parsable -H --wrap 'exit 2')
b=$(sbatch --parsable -d "afternotok:$a" --wrap true)
until [ "$(squeue -h -j "$b" -o %r)" = Dependency ]; do sleep 0.1; done
scontrol update "JobId=$a" TimeLimit=2-00:00:00
squeue -h -j "$a" -O 'TimeLimit:12,Reason:.12'
scontrol release "$a"
until_state "$b" COMPLETED
show "$a" 'JobState|ExitCode|TimeLimit'

echo '# steps'
cat >steps.sh <<'END'
#!/bin/bash
#SBATCH -n 4 --gres=gpu:2 --mem=1G -o out -e /dev/null
echo $SLURM_NTASKS $SLURM_TASKS_PER_NODE $SLURM_CPUS_ON_NODE ${SLURM_CPUS_PER_TASK-unset}
srun -l sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURM_GTIDS $SLURM_STEP_ID' | sort
srun -n2 --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort | xargs
srun -n3 sh -c 'exit $SLURM_PROCID'; echo status $?
srun -n1 sh -c 'kill -9 $$'; echo status $?
srun -n1 no-such-program; echo status $?
echo given | srun -n2 -o 'task-%s-%2t' cat; cat task-5-00 task-5-01
srun -n3 -o 1 printenv SLURM_PROCID
A=1 B=2 SLURM_LABELIO=1 srun -n1 --export=B,C=3 /bin/sh -c 'echo ${A-none} $B $C'
srun -n2 --gpu-bind=map_gpu:1,0 sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES' | sort | xargs
srun -n1 bash -c 'exec > >(sleep 1; cat); echo late'
END
sbatch -Q -W steps.sh
cat out
srun -n2 -l printenv SLURM_NTASKS | sort

echo '# signals'
a=$(sbatch --parsable --mem=100M -o out --wrap 'trap "echo got USR1" USR1; echo begun; while :; do sleep 0.1; done')
until grep -q begun out; do sleep 0.1; done
squeue -h -j "$a" -o '%t %N %B'
scancel -b -s USR1 "$a"
until grep 'got USR1' out; do sleep 0.1; done
scancel -n wrap -u "$(id -un)"
until_state "$a" CANCELLED && echo cancelled

echo '# hosts'
scontrol show hostnames 'gpu[08-10],dgx' | xargs
scontrol show hostlist gpu1,gpu2,gpu3,gpu7,dgx
sinfo -h -p accelbus -o '%P %a %l %D %N'
sbatch --version | cut -d' ' -f2
