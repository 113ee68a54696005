package compose

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

// addServices makes the service reachable. The Services go first, since programs look names up as they start.
func (s service) addServices() {
	s.addName("", s.config.Name)
	for _, network := range slices.Sorted(maps.Keys(s.config.Networks)) {
		if config := s.config.Networks[network]; config != nil {
			for _, alias := range config.Aliases {
				s.addAlias("networks."+network+".aliases", alias)
			}
		}
	}
	s.addAlias("container_name", s.config.ContainerName)
	for _, link := range s.config.Links {
		if target, alias, _ := strings.Cut(link, ":"); s.Services[target].Name != "" {
			service{converter: s.converter, config: s.Services[target]}.addAlias("links", alias)
		}
	}
	s.addPublished()
}

func (s service) addAlias(key, name string) {
	if len(validation.IsDNS1035Label(name)) == 0 {
		s.addName(key, name)
	} else if name != "" {
		s.warn(key, "%q cannot name a Service, so it will not resolve: use %q", name, s.config.Name)
	}
}

// addName adds a headless Service. Its name resolves to the pods, so that, as in Compose, every port can be reached
// whether it was declared or not.
func (s service) addName(key, name string) {
	if s.budget.Err() != nil || !s.reserve(key, "Service", name, "the service "+s.config.Name) {
		return
	}
	spec := corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: s.selector(), PublishNotReadyAddresses: true}
	for _, port := range s.containerPorts() {
		spec.Ports = append(spec.Ports, servicePort(port.ContainerPort, port.ContainerPort, port.Protocol))
	}
	// Each further name repeats the ports.
	if name != s.config.Name {
		_ = s.budget.Spend(0, len(spec.Ports))
	}
	s.addTo(0, &corev1.Service{ObjectMeta: s.meta(name), Spec: spec})
}

func (s service) addPublished() {
	spec := corev1.ServiceSpec{Type: s.options.serviceType, Selector: s.selector()}
	name := objectName(s.config.Name + "-published")
	targets := map[string]intstr.IntOrString{}
	for _, config := range s.config.Ports {
		// Of a range for one port, Docker takes any that is free.
		first, _, _ := strings.Cut(config.Published, "-")
		number, err := strconv.ParseUint(cmp.Or(first, "0"), 10, 16)
		if err != nil || config.Target == 0 || config.Target > 65535 {
			s.fail("ports", "%s:%d is no pair of ports: use numbers from 1 to 65535", config.Published, config.Target)
			continue
		}
		if config.Mode == "host" {
			s.warn("ports", "mode: host is ignored: the port is published through the Service %s", name)
		}
		if config.HostIP != "" && config.HostIP != "0.0.0.0" {
			s.warn("ports", "the host address %s is ignored: the port is published through the Service %s", config.HostIP, name)
		}
		port := servicePort(cmp.Or(int32(number), int32(config.Target)), int32(config.Target), protocol(config))
		if config.AppProtocol != "" {
			port.AppProtocol = &config.AppProtocol
		}
		if target, taken := targets[port.Name]; !taken {
			spec.Ports, targets[port.Name] = append(spec.Ports, port), port.TargetPort
		} else if target != port.TargetPort {
			s.fail("ports", "%d is published twice: use another number for one", port.Port)
		}
	}
	if len(spec.Ports) == 0 || !s.reserve("ports", "Service", name, "the published ports of "+s.config.Name) {
		return
	}
	s.addTo(0, &corev1.Service{ObjectMeta: s.meta(name), Spec: spec})
	for _, port := range spec.Ports {
		if spec.Type == corev1.ServiceTypeClusterIP && port.Protocol == corev1.ProtocolTCP {
			s.notes = append(s.notes, fmt.Sprintf("To reach %s: kubectl port-forward -n %s service/%s %d\n",
				s.config.Name, cmp.Or(s.in.Namespace, "default"), name, port.Port))
		}
	}
}

func servicePort(port, target int32, protocol corev1.Protocol) corev1.ServicePort {
	name := fmt.Sprintf("%s-%d", strings.ToLower(string(protocol)), port)
	return corev1.ServicePort{Name: name, Port: port, TargetPort: intstr.FromInt32(target), Protocol: protocol}
}

func protocol(port types.ServicePortConfig) corev1.Protocol {
	return corev1.Protocol(strings.ToUpper(cmp.Or(port.Protocol, "tcp")))
}

// containerPorts returns the declared ports, each once. checkExposed reports those that are left out.
func (s service) containerPorts() []corev1.ContainerPort {
	configs := slices.Clone(s.config.Ports)
	for _, exposed := range s.config.Expose {
		parsed, _ := types.ParsePortConfig(exposed)
		configs = append(configs, parsed...)
	}
	var ports []corev1.ContainerPort
	seen := map[corev1.ContainerPort]bool{}
	for _, config := range configs {
		if port := (corev1.ContainerPort{ContainerPort: int32(config.Target), Protocol: protocol(config)}); !seen[port] {
			ports, seen[port] = append(ports, port), true
		}
	}
	return ports
}

func (s service) checkExposed() {
	for _, exposed := range s.config.Expose {
		if _, err := types.ParsePortConfig(exposed); err != nil {
			s.fail("expose", "%q is no port: write 80, 80/udp or 80-89", exposed)
		}
	}
}

// setNetwork sets how the pod sees the network and the host.
func (s service) setNetwork(pod *corev1.PodSpec) {
	c := s.config
	onHost := func(key, value string, defaults ...string) bool {
		if value != "" && value != "host" && !slices.Contains(defaults, value) {
			s.warn(key, "%q has no equivalent in Kubernetes, and is ignored", value)
		}
		return value == "host"
	}
	pod.HostPID, pod.HostIPC = onHost("pid", c.Pid), onHost("ipc", c.Ipc, "private")
	if pod.HostNetwork = onHost("network_mode", c.NetworkMode, "bridge", "default"); pod.HostNetwork {
		pod.DNSPolicy = corev1.DNSClusterFirstWithHostNet
	}
	if len(validation.IsDNS1123Label(c.Hostname)) == 0 {
		pod.Hostname = c.Hostname
	} else if c.Hostname != "" {
		s.warn("hostname", "is ignored: use lower-case letters, digits and dashes")
	}
	for _, host := range slices.Sorted(maps.Keys(c.ExtraHosts)) {
		for _, address := range c.ExtraHosts[host] {
			i := slices.IndexFunc(pod.HostAliases, func(alias corev1.HostAlias) bool { return alias.IP == address })
			if net.ParseIP(address) == nil {
				s.warn("extra_hosts", "%s is ignored: give an IP address in place of %q", host, address)
			} else if i >= 0 {
				pod.HostAliases[i].Hostnames = append(pod.HostAliases[i].Hostnames, host)
			} else {
				pod.HostAliases = append(pod.HostAliases, corev1.HostAlias{IP: address, Hostnames: []string{host}})
			}
		}
	}
	if len(c.DNS)+len(c.DNSSearch)+len(c.DNSOpts) == 0 {
		return
	}
	pod.DNSConfig = &corev1.PodDNSConfig{Nameservers: c.DNS, Searches: c.DNSSearch}
	for _, text := range c.DNSOpts {
		name, value, hasValue := strings.Cut(text, ":")
		option := corev1.PodDNSConfigOption{Name: name}
		if hasValue {
			option.Value = &value
		}
		pod.DNSConfig.Options = append(pod.DNSConfig.Options, option)
	}
}
