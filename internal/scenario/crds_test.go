package scenario

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
)

func TestUnsafeCRDChanges(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField + ", colour: {type: string}"))
	w.traffic.Reset()
	assert.ErrorContains(t, w.fails(w.upgrade(w.source(crdOf(version("v2", true, sizeField))), davit.WithDryRun(true))), "status.storedVersions")
	err := w.fails(w.upgrade(w.source(strings.Replace(crd(sizeField), "Namespaced", "Cluster", 1)), davit.WithRecreate(true), davit.WithAllowDataLoss(true)))
	assert.ErrorContains(t, err, "back up its resources")
	assert.Empty(t, w.traffic.Writes())
	assert.Contains(t, strings.Join(w.deploy(crd(sizeField)).Plan.Warnings, "\n"), "v1 loses spec.colour")
}

func TestRollbackLeavesTheCRDNewer(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), widget("w", "size: 1"))
	w.deploy(crd(sizeField+", colour: {type: string}"), widget("w", "size: 2, colour: red"))
	change := w.change(w.must(w.rollback(rollback.Previous)).Plan, widgets)
	assert.Equal(t, release.ActionKeep, change.Action)
	assert.Contains(t, change.Reason, "newer form")
	assert.Contains(t, w.field(widgets, "spec.versions"), "colour")
	assert.Equal(t, "map[size:1]", w.field("widgets.$NS.test/w", "spec"))
	w.noDrift()
}

func TestKeptCRDThatLosesItsConverter(t *testing.T) {
	w := begin(t)
	converting := spec(crd(sizeField), "conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: $NS, name: convert}}}}")
	w.deploy(cm("a", "1"), converting, service("convert"))
	warnings := strings.Join(w.deploy(cm("a", "1")).Plan.Warnings, "\n")
	assert.Contains(t, warnings, w.expand(widgets))
	assert.Contains(t, warnings, w.expand("Service/$NS/convert"))
}

func TestVersionsAndKindsThatAreNoLongerServed(t *testing.T) {
	w := begin(t)
	w.create("admin", crdOf(version("v1", false, sizeField), version("v2", true, sizeField)))
	w.object("widgets.$NS.test/")
	w.deploy(cm("a", "1"), widget("old", "size: 1"), widget("both", "size: 1"))
	before := w.uid("widgets.v2.$NS.test/both")
	w.edit("admin", widgets, "spec: {versions: ["+strings.Replace(version("v1", false, sizeField), "served: true", "served: false", 1)+", "+version("v2", true, sizeField)+"]}")
	served := func(v string) func() bool {
		return func() bool {
			apis, err := w.kinds.Discover(t.Context())
			require.NoError(t, err)
			return !strings.Contains(fmt.Sprint(apis.Resources), w.expand("$NS.test/"+v))
		}
	}
	testcluster.Eventually(t, "v1 to go", served("v1"))

	w.deploy(cm("a", "2"), strings.Replace(widget("both", "size: 2"), "test/v1", "test/v2", 1))
	assert.Nil(t, w.get("widgets.$NS.test/old"))
	w.must(w.rollback(1))
	assert.Equal(t, before, w.uid("widgets.$NS.test/both"))
	assert.Equal(t, "1", w.field("widgets.$NS.test/old", "spec.size"))

	w.remove(widgets)
	testcluster.Eventually(t, "the kind to go", served(""))
	assert.Contains(t, w.must(w.rollback(2)).Plan.Warnings[0], "no longer serves its kind")
	w.deploy(cm("a", "3"))
	w.must(w.rollback(1))
	w.must(w.uninstall())
	w.holds(0)
}

func TestCRDGainsAFieldThatIsUsedAtOnce(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), widget("w", "size: 1"))
	w.deploy(crd(sizeField+", colour: {type: string}"), widget("w", "size: 1, colour: red"))
	assert.Equal(t, "red", w.field("widgets.$NS.test/w", "spec.colour"))
}

func TestNullsInACustomResource(t *testing.T) {
	w := begin(t)
	definition := crd(sizeField + ", limits: {type: object}, free: {type: object, x-kubernetes-preserve-unknown-fields: true}")
	resource := widget("w", "size: 1, limits: null, free: {drop: null}")
	w.deploy(definition, resource)
	assert.Equal(t, "map[free:map[drop:<nil>] size:1]", w.field("widgets.$NS.test/w", "spec"))
	w.named("other").deploy(strings.Replace(resource, "name: w", "name: x", 1))
	assert.Equal(t, "map[free:map[drop:<nil>] size:1]", w.field("widgets.$NS.test/x", "spec"), "by a CRD that is not the release's")
}

func TestListThatItsCRDTurnsIntoAMapStillLosesItems(t *testing.T) {
	w := begin(t)
	groups := "groups: {type: array, %s items: {type: object, required: [name], properties: {name: {type: string}, old: {type: string}}}}"
	w.deploy(crd(fmt.Sprintf(groups, "")), widget("w", "groups: [{name: a, old: x}, {name: b}]"))
	keyed := crd(fmt.Sprintf(groups, "x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],") + ", " + sizeField)
	w.deploy(keyed, widget("w", "size: 1, groups: [{name: a}, {name: c}]")) // the new field makes sure that the new CRD is in force
	assert.Equal(t, "[map[name:a] map[name:c]]", w.field("widgets.$NS.test/w", "spec.groups"))
	w.noDrift()
}
