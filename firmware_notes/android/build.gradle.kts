// Both modules must load the Android plugin from one class loader.
plugins {
    id("com.android.application") apply false
    id("com.android.library") apply false
}
