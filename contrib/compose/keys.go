package compose

import (
	"slices"
	"strings"
)

// convertedKeys are the keys that the conversion reads, with all that is below them. A * stands for any name, and
// lists take no step. Every other key is reported, so one that Compose gains later is not dropped in silence.
const convertedKeys = `name networks
	volumes.*.name volumes.*.external
	secrets.*.name secrets.*.external secrets.*.file secrets.*.environment
	configs.*.name configs.*.external configs.*.file configs.*.environment configs.*.content`

// convertedServiceKeys are the same below a service.
const convertedServiceKeys = `annotations cap_add cap_drop command container_name cpus dns dns_opt dns_search entrypoint
	env_file environment expose extends extra_hosts group_add hostname image ipc label_file labels links mem_limit
	mem_reservation network_mode pid privileged profiles pull_policy read_only restart scale shm_size stdin_open
	stop_grace_period tmpfs tty user working_dir
	configs.source configs.target configs.mode secrets.source secrets.target secrets.mode
	depends_on.*.condition depends_on.*.required networks.*.aliases
	deploy.mode deploy.replicas deploy.labels deploy.restart_policy.condition
	deploy.resources.*.cpus deploy.resources.*.memory
	healthcheck.test healthcheck.interval healthcheck.timeout healthcheck.retries healthcheck.start_period healthcheck.disable
	ports.target ports.published ports.protocol ports.app_protocol ports.mode ports.host_ip
	volumes.type volumes.source volumes.target volumes.read_only volumes.bind.create_host_path volumes.volume.subpath
	volumes.volume.nocopy volumes.tmpfs.size`

// keyTree holds converted keys. A nil subtree takes in everything below it.
type keyTree map[string]keyTree

func (t keyTree) add(path []string) {
	if len(path) == 1 {
		t[path[0]] = nil
		return
	}
	if t[path[0]] == nil {
		t[path[0]] = keyTree{}
	}
	t[path[0]].add(path[1:])
}

// ignoredKeys returns the paths of the keys in a Compose model that the conversion does not read.
func ignoredKeys(model map[string]any) [][]string {
	known := keyTree{}
	for _, key := range strings.Fields(convertedKeys) {
		known.add(strings.Split(key, "."))
	}
	for _, key := range strings.Fields(convertedServiceKeys) {
		known.add(strings.Split("services.*."+key, "."))
	}
	return known.missing(model, nil)
}

func (t keyTree) missing(value any, path []string) (paths [][]string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			paths = append(paths, t.missing(item, path)...)
		}
	case map[string]any:
		for key, item := range value {
			below, known := t["*"]
			if !known {
				below, known = t[key]
			}
			at := append(slices.Clone(path), key)
			if below != nil {
				paths = append(paths, below.missing(item, at)...)
			} else if !known && !strings.HasPrefix(key, "x-") && item != nil && item != false {
				paths = append(paths, at)
			}
		}
	}
	return paths
}
