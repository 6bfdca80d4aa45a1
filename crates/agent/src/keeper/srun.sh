#!/bin/sh
# The `srun` that a Slurm script finds on its PATH. A script is one task on one host, so this runs one
# task, and refuses whatever would ask for more. It is a shell script, so that it also works in a
# container, and under an account that cannot read the accelbus binary.

# The keeper reads the file once the job has ended, and fails the job even if its script went on.
refuse() {
    printf 'srun: error: %s\n' "$1" >&2
    printf 'srun %s\n' "$1" >>"${ACCELBUS_SLURM_FOLDER:-${0%/bin/srun}}/refusals"
    exit 1
}

need_one() {
    [ "$2" = 1 ] ||
        refuse "cannot honour $1=$2: a Slurm script is one task on one host; start its processes with torchrun or mpirun"
}

# Applies the option $1, which has the value $2.
apply() {
    case $1 in
    -n | --ntasks | --ntasks-per-node | --tasks-per-node) need_one "$1" "$2" && SLURM_NTASKS=1 ;;
    -N | --nodes) need_one "$1" "${2%%-*}" ;;
    -c | --cpus-per-task) export SLURM_CPUS_PER_TASK="$2" ;;
    -D | --chdir) cd -- "$2" || refuse "cannot enter the folder $2" ;;
    -G | --gpus | --gpus-per-node | --gpus-per-task | --gres)
        case $2 in
        *[0-9]) cards=${2##*:} ;;
        none) cards=0 ;;
        *) cards=1 ;;
        esac
        [ "$cards" = "${SLURM_GPUS_ON_NODE:-0}" ] ||
            refuse "cannot honour $1=$2: a task gets all ${SLURM_GPUS_ON_NODE:-0} cards of its job"
        ;;
    -w | --nodelist)
        [ "$2" = "${SLURM_NODELIST:-}" ] || [ "$2" = "${SLURMD_NODENAME:-}" ] ||
            refuse "cannot honour $1=$2: the job has only the host ${SLURM_NODELIST:-}"
        ;;
    --export) [ "$2" = ALL ] || [ "$2" = all ] || refuse "cannot honour --export, except as --export=ALL" ;;
    # One task computes the same without these.
    -J | --job-name | -p | --partition | -A | --account | -q | --qos | -m | --distribution | \
        -W | --wait | --mpi | --hint | --threads-per-core | --cpus-per-gpu | --mem | --mem-per-cpu | \
        --mem-per-gpu | --cpu-bind | --cpu_bind | --mem-bind | --gpu-bind | --accel-bind) ;;
    *) refuse "cannot honour $1; run the command without srun, or without this option" ;;
    esac
}

while [ $# -gt 0 ]; do
    case $1 in
    --) shift && break ;;
    # Open MPI asks this to learn whether Slurm can launch its daemons. That is no failure of the job.
    -V | --version) echo "srun of Accelbus, which runs one task" && exit 0 ;;
    -u | --unbuffered | -l | --label | -v | -vv | --verbose | -Q | --quiet | -K | -K[01] | \
        --kill-on-bad-exit | --kill-on-bad-exit=* | --exclusive | --exact | --overlap) ;;
    --*=*) apply "${1%%=*}" "${1#*=}" ;;
    --* | -?)
        [ $# -gt 1 ] || refuse "was given $1 and no command"
        apply "$1" "$2"
        shift
        ;;
    -*) apply "${1%"${1#-?}"}" "${1#-?}" ;;
    *) break ;;
    esac
    shift
done

need_one SLURM_NTASKS "${SLURM_NTASKS:-1}"
[ $# -gt 0 ] || refuse "was given no command"
case $1 in
*/*) [ -f "$1" ] && [ -x "$1" ] ;;
*) command -v -- "$1" >/dev/null ;;
esac || refuse "cannot run $1: it is missing, or is not executable"

# Slurm's own srun leaves out SLURM_NTASKS_PER_NODE. PyTorch Lightning then trains one rank on a part of
# the data and succeeds. With the variable, it reports the mismatch.
export SLURM_NTASKS=1 SLURM_NPROCS=1 SLURM_NTASKS_PER_NODE=1 SLURM_TASKS_PER_NODE=1 SLURM_TASK_PID=$$
export SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1
export SLURM_STEP_NODELIST="${SLURM_NODELIST:-}"
[ -z "${SLURM_JOB_GPUS:-}" ] || export SLURM_STEP_GPUS="$SLURM_JOB_GPUS"
exec "$@"
