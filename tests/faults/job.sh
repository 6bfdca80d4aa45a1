# Every job of the rig: `sh job.sh KIND THOUSANDTHS`, in the folder that all hosts share.
#
# It appends to one file, so the order of the lines there is the order of events. It also locks its own id and
# its cards, and all its processes inherit those locks. So the kernel shows an overlap even with a run that was
# killed before it could write of its end.
kind=$1 share=$2 job=$ACCELBUS_JOB_ID rank=${ACCELBUS_NODE_RANK:-0}
# For node 1 this is `.1`, and for node 0 nothing.
node=.$rank node=${node%.0}
say() { echo "$job $ACCELBUS_ATTEMPT$node $*" >>record; }
end() { say end "$1"; exit "$1"; }
# The result's true content stays in the shared folder. A write to a full disk is tried again.
truth=locks/$job$node.result result=$ACCELBUS_OUTPUT/result
draw() { head -c "$1" /dev/urandom >"$truth"; }
keep() { until cp "$truth" "$result"; do sleep 0.1; done; }

host=${ACCELBUS_ACCELERATORS_JSON#*\"host\":\"}
host=${host%%\"*}
mode=--exclusive
[ "$share" = 1000 ] || mode=--shared
cards='' descriptor=3 IFS=' ,'
for card in $CUDA_VISIBLE_DEVICES; do
    # An index, or a UUID that ends in it.
    card=$host/${card##*-}
    cards=$cards,$card descriptor=$((descriptor + 1))
    eval "exec $descriptor>>locks/$card"
    flock --nonblock $mode $descriptor || say met "$card"
done
exec 3>>"locks/$job$node"
flock --nonblock 3 || say met itself
if [ "${ACCELBUS_NODE_COUNT:-1}" -gt 1 ]; then
    # No node of an earlier attempt may be left either, whatever its rank.
    exec 9>>"locks/$job.attempt-$ACCELBUS_ATTEMPT"
    flock --shared 9
    for lock in "locks/$job".attempt-*; do
        [ "${lock##*-}" = "$ACCELBUS_ATTEMPT" ] || flock --wait 0.5 "$lock" true || say met itself
    done
fi
say start "${cards#,}" "$share" $$ $PPID

case $kind in
Wide | Part | Leased | AcrossLeased) sleep 0.1 ;;
Across) draw 30000 && keep ;;
AcrossFailing) if [ "$rank" = 1 ]; then end 7; else exec sleep 1000; fi ;;
Slow) sleep 1 ;;
Failing) end 7 ;;
Retried)
    [ -e "$truth" ] || { draw 300000 && keep && end 3; }
    cmp -s "$truth" "$result" || [ -n "$ACCELBUS_MISSING_RESULTS" ] || say missed
    cmp -s "$truth" "$result" || keep
    ;;
Large)
    until [ -e "locks/$job.go" ]; do sleep 0.1; done
    draw 24000000 && keep
    ;;
Noisy) printf 'a\0b\377\n' && printf '\0' >&2 ;;
Family) trap '' TERM && (setsid env -i sleep 1000 &) ;;
Overdue | Cancelled) exec sleep 1000 ;;
Witness | LeasedWitness)
    trap '' TERM
    until [ -e "locks/$job.go" ]; do sleep 0.1; done
    end 42
    ;;
esac
end 0
