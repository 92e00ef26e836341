package api

// A StoreReport describes the cell's store after it was verified or collected.
type StoreReport struct {
	Blobs    int64 `json:"blobs"`
	Results  int64 `json:"results"`
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"max_bytes"`
	// Damaged counts the entries that failed their check and were dropped.
	Damaged    int64 `json:"damaged"`
	FreedBytes int64 `json:"freed_bytes"`
}

// A DropResultRequest forgets the result that REAPI clients get for an action.
type DropResultRequest struct {
	// Action is a digest, as HASH/SIZE.
	Action string `json:"action"`
}

// A DroppedResult says whether the action had a result.
type DroppedResult struct {
	Action string `json:"action"`
	Found  bool   `json:"found"`
}
