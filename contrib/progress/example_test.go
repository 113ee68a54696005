package progress_test

import (
	"context"
	"os"

	"github.com/davit/davit/contrib/progress"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

func Example() {
	display := progress.New(context.Background(), os.Stdout)
	defer display.Stop()

	// A program passes davit.WithEvents(display.Event) to its client, which then sends events such as this.
	display.Event(release.Event{
		Type: release.EventObject, Operation: release.OperationInstall, Key: release.Key{Namespace: "shop", Name: "web"},
		Action: release.ActionCreate, Ref: kube.Ref{Kind: "Service", Namespace: "shop", Name: "web"},
	})
	display.Hint("the shop opens at nine")
	// Output:
	// created Service/shop/web
	// Hint: the shop opens at nine
}
