package edgeser.demo;

import android.Manifest;
import android.app.Activity;
import android.content.pm.PackageManager;
import android.os.Bundle;
import android.view.View;
import android.widget.ArrayAdapter;
import android.widget.Button;
import android.widget.LinearLayout;
import android.widget.ListView;
import android.widget.TextView;
import edgeser.Result;
import java.util.List;

/** One screen: a status line, a start and stop button, and the latest results. */
public final class MainActivity extends Activity implements MicrophoneThread.Listener {
    private static final int MAX_RESULT_COUNT = 100;
    private static final int PADDING_DP = 16;
    private static final String IDLE_STATUS = "Estimates how speech sounds, not what anyone feels. "
            + "Audio is neither stored nor sent.";

    private TextView statusView;
    private Button button;
    private ArrayAdapter<Result> resultAdapter;
    private MicrophoneThread microphoneThread; // Null unless recording.

    @Override
    protected void onCreate(Bundle savedState) {
        super.onCreate(savedState);
        statusView = new TextView(this);
        int padding = Math.round(PADDING_DP * getResources().getDisplayMetrics().density);
        statusView.setPadding(padding, padding, padding, padding);
        button = new Button(this);
        button.setOnClickListener(new View.OnClickListener() {
            @Override
            public void onClick(View view) {
                toggleRecording();
            }
        });
        resultAdapter = new ArrayAdapter<>(this, android.R.layout.simple_list_item_1);
        ListView resultList = new ListView(this);
        resultList.setAdapter(resultAdapter);

        LinearLayout layout = new LinearLayout(this);
        layout.setOrientation(LinearLayout.VERTICAL);
        layout.setFitsSystemWindows(true);
        layout.addView(statusView);
        layout.addView(button);
        layout.addView(resultList);
        setContentView(layout);
        showStatus(IDLE_STATUS);
    }

    @Override
    protected void onStop() {
        super.onStop();
        if (microphoneThread != null) {
            microphoneThread.interrupt();
        }
    }

    @Override
    public void onRequestPermissionsResult(int requestCode, String[] permissions, int[] grants) {
        if (!hasMicrophonePermission()) {
            showStatus("The microphone permission was denied. Allow it in the app's settings.");
        } else if (microphoneThread == null) {
            toggleRecording();
        }
    }

    @Override
    public void onResults(final List<Result> results) {
        runOnUiThread(new Runnable() {
            @Override
            public void run() {
                for (Result result : results) {
                    resultAdapter.insert(result, 0);
                    if (resultAdapter.getCount() > MAX_RESULT_COUNT) {
                        resultAdapter.remove(resultAdapter.getItem(MAX_RESULT_COUNT));
                    }
                }
            }
        });
    }

    @Override
    public void onStopped(final String errorMessage) {
        runOnUiThread(new Runnable() {
            @Override
            public void run() {
                microphoneThread = null;
                showStatus(errorMessage == null ? IDLE_STATUS : errorMessage);
            }
        });
    }

    private boolean hasMicrophonePermission() {
        return checkSelfPermission(Manifest.permission.RECORD_AUDIO)
                == PackageManager.PERMISSION_GRANTED;
    }

    private void toggleRecording() {
        if (microphoneThread != null) {
            microphoneThread.interrupt();
        } else if (hasMicrophonePermission()) {
            resultAdapter.clear();
            microphoneThread = new MicrophoneThread(this);
            microphoneThread.start();
            showStatus("Listening. Speak, then pause.");
        } else {
            requestPermissions(new String[] {Manifest.permission.RECORD_AUDIO}, 0);
        }
    }

    private void showStatus(String status) {
        statusView.setText(status);
        button.setText(microphoneThread == null ? "Start" : "Stop");
        button.setKeepScreenOn(microphoneThread != null);
    }
}
