fromChart: kept
removable: here
