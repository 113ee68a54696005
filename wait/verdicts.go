package wait

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func ready(format string, args ...any) Verdict {
	return Verdict{State: Ready, Message: fmt.Sprintf(format, args...)}
}

func progressing(format string, args ...any) Verdict {
	return Verdict{State: Progressing, Message: fmt.Sprintf(format, args...)}
}

func failed(format string, args ...any) Verdict {
	return Verdict{State: Failed, Message: fmt.Sprintf(format, args...)}
}

func notFound() Verdict { return Verdict{State: Absent, Message: "not found"} }

func awaitingController(generation int64) Verdict {
	return progressing("its controller has not seen generation %d yet", generation)
}

func terminating(obj metav1.Object) Verdict {
	v := Verdict{State: Terminating, Message: "being deleted"}
	if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
		v.Message = "held by finalizers " + strings.Join(finalizers, ", ")
	}
	return v
}
