package helm

import (
	"encoding/json"
	"slices"

	"github.com/pkg/errors"
	chart "helm.sh/helm/v4/pkg/chart/v2"
)

// locked reports whether c's lock has an entry for each of its dependencies, in their order.
func locked(c *chart.Chart) bool {
	return c.Lock != nil && slices.EqualFunc(c.Metadata.Dependencies, c.Lock.Dependencies, func(declared, pinned *chart.Dependency) bool {
		return pinned != nil && pinned.Name == declared.Name
	})
}

// checkLock refuses a lock that was written for other dependencies than c has. It goes by the lock's digest, as Helm does.
func (o options) checkLock(c *chart.Chart) error {
	if c.Lock == nil || len(c.Metadata.Dependencies) == 0 {
		return nil
	}
	isV1 := c.Metadata.APIVersion == chart.APIVersionV1
	lock, list := "Chart.lock", chartFile
	if isV1 {
		lock, list = "requirements.lock", "requirements.yaml"
	}
	stale := invalid(errors.Errorf("%s is stale, and out of sync with the dependencies in %s: run helm dependency update", lock, list))
	if !locked(c) {
		return stale
	}
	// The digest has a URL in place of each alias.
	declared := copyChart(c).Metadata.Dependencies
	for i, dep := range declared {
		if _, isAlias := aliasOf(dep.Repository); !isAlias {
			continue
		}
		entry, err := o.find(dep.Repository)
		if err != nil {
			return err
		}
		if dep.Repository = c.Lock.Dependencies[i].Repository; entry != nil {
			dep.Repository = entry.URL
		}
	}
	matches := func(hashed any) bool {
		data, err := json.Marshal(hashed)
		return err == nil && digestOf(data) == c.Lock.Digest
	}
	// The second form is Helm 2's.
	if matches([][]*chart.Dependency{declared, c.Lock.Dependencies}) || isV1 && matches(table{"dependencies": c.Metadata.Dependencies}) {
		return nil
	}
	return stale
}
