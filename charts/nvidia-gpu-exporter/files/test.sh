# `helm test`: see that both Services answer, and that each gpu pod has the GPUs of its node. Runs in busybox.
MOST_PODS=20
status=0

fail() {
  echo "FAILED: $*"
  status=1
}

# Arguments: a host, a port, and "true" if it is secured. This pod has no credentials, so then it only connects.
ask() {
  if [ "$3" = true ]; then
    nc -w 15 "$1" "$2" </dev/null >/dev/null
  else
    case $1 in *:*) host="[$1]" ;; *) host=$1 ;; esac
    timeout 15 wget -q -O - "http://$host:$2$METRICS_PATH"
  fi
}

# Arguments: what to call the pod, and its metrics.
judge() {
  gpus=$(echo "$2" | grep -c '^nvidia_smi_gpu_info{')
  reason=$(echo "$2" | sed -n 's/^nvidia_smi_no_gpu_info{reason="\([a-z_]*\)"}.*/\1/p')
  if [ "$gpus" -gt 0 ]; then
    echo "ok: $1 reads $gpus GPUs."
    return
  fi
  case $reason in
    no_gpu_on_node)
      echo "note: $1 is on a node that has no NVIDIA GPU. Keep the pods off such nodes with nodeSelector." ;;
    no_device_files)
      fail "$1 was given no GPU, although its node has some. Set runtimeClassName, or use your platform's values file." ;;
    permission_denied)
      fail "$1 may not open its GPUs. Add the group of /dev/nvidiactl to podSecurityContext.supplementalGroups." ;;
    driver_not_loaded)
      fail "$1 is on a node whose NVIDIA driver is not loaded. Run doctor in that node's host pod." ;;
    *)
      fail "$1 reads no GPU. Its log says why." ;;
  esac
}

if [ -n "$HOST_SERVICE" ]; then
  if ask "$HOST_SERVICE" "$HOST_PORT" "$HOST_SECURED" >/dev/null; then
    echo "ok: a host pod answers."
  else
    fail "no host pod answers. See the events of the DaemonSet $HOST_SERVICE."
  fi
fi

metrics=$(ask "$GPU_SERVICE" "$GPU_SERVICE_PORT" "$GPU_SECURED") && answers=true
if [ -z "$answers" ]; then
  fail "no gpu pod answers. See whether the DaemonSet $GPU_SERVICE has pods, and read their events."
elif [ "$GPU_SECURED" = true ]; then
  echo "note: a gpu pod takes connections. It is secured, so this test cannot see whether it has GPUs."
else
  addresses=$(nslookup "$GPU_PODS" 2>/dev/null | awk '/^Name:/ {named = 1} named && /^Address/ {print $NF}' | sort -u)
  [ -n "$addresses" ] || judge "the gpu pod that answered" "$metrics"
  for address in $(echo "$addresses" | head -n $MOST_PODS); do
    if metrics=$(ask "$address" "$GPU_PORT" false); then
      judge "the gpu pod at $address" "$metrics"
    else
      fail "the gpu pod at $address does not answer. Read its events."
    fi
  done
  [ "$(echo "$addresses" | wc -l)" -le $MOST_PODS ] || echo "note: only the first $MOST_PODS gpu pods were asked."
fi
exit $status
